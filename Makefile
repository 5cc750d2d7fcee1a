PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OUTPUT ?= output
CAMUS ?= ../shared/data/camus
BUNDLE := $(BIN)/python -m monai.bundle run

.PHONY: install demo test lint bench weights-bmode weights-contrast weights-3d

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/mce-monai segment "$$($(BIN)/python -c 'import pydicom.examples as e; print(e.get_path("ybr_color"))')" -o $(OUTPUT)/cine
	$(BIN)/mce-monai simulate contrast --seed 2 --tint afmhot -o $(OUTPUT)/simulated
	$(BIN)/mce-monai perfusion $(OUTPUT)/simulated/simulated0002_A4C_rest.dcm --view A4C --dynamic-range-db 50 -o $(OUTPUT)/perfusion

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/speed.py

weights-bmode: install
	$(BUNDLE) --config_file bundles/myocardium_2d/configs/train.json \
		--dataset_dir $(CAMUS) --dataset_name CAMUS --output_dir $(OUTPUT)/bmode
	cp $(OUTPUT)/bmode/model.pt bundles/myocardium_2d/models/bmode.pt

weights-contrast: install
	$(BUNDLE) --config_file "['bundles/myocardium_2d/configs/train.json','configs/contrast.json']" \
		--dataset_dir $(CAMUS) --model bundles/myocardium_2d/models/bmode.pt --output_dir $(OUTPUT)/contrast
	cp $(OUTPUT)/contrast/model.pt bundles/myocardium_2d/models/contrast.pt

weights-3d: install
	$(BIN)/mce-monai simulate volume --count 200 --frames 2 -o $(OUTPUT)/hearts/train
	$(BUNDLE) --config_file "['bundles/ventricle_3d/configs/train.json','configs/simulated_3d.json']" \
		--dataset_dir $(OUTPUT)/hearts --output_dir $(OUTPUT)/3d
	cp $(OUTPUT)/3d/model.pt bundles/ventricle_3d/models/model.pt
