PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OUTPUT ?= output
CAMUS ?= ../shared/data/camus
ACDC ?= ../shared/data/acdc
OTHER_SCANNERS ?= ../shared/data/other_scanners
BUNDLE := $(BIN)/python -m monai.bundle run

.PHONY: install demo test test-lowest lint bench api weights-bmode weights-contrast weights-views weights-2d weights-3d

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/mce-monai segment "$$($(BIN)/python -c 'import pydicom.examples as e; print(e.get_path("ybr_color"))')" -o $(OUTPUT)/demo
	$(BIN)/mce-monai simulate contrast --seed 2 --tint afmhot --effects swirl attenuation gain_step -o $(OUTPUT)/simulated
	$(BIN)/mce-monai perfusion $(OUTPUT)/simulated/simulated0002_A4C_rest.dcm --view A4C --dynamic-range-db 50 -o $(OUTPUT)/demo
	@echo "To check, correct and sign both: $(BIN)/mce-monai review $(OUTPUT)/demo"

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The same tests with every required package at the lowest version that setup.cfg allows.
test-lowest:
	$(PYTHON) -m venv $(OUTPUT)/lowest
	sed -n '/^install_requires/,/^$$/s/^ *\([^ ]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > $(OUTPUT)/lowest/constraints.txt
	$(OUTPUT)/lowest/bin/pip install --quiet --constraint $(OUTPUT)/lowest/constraints.txt --editable ".[dev]"
	NUMBA_CACHE_DIR=$(OUTPUT)/lowest/numba $(OUTPUT)/lowest/bin/pytest

node_modules/.installed: package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@

lint: install node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

bench: install
	$(BIN)/python benchmarks/speed.py

api: install
	$(BIN)/python docs/make_api.py

# The B-mode network first learns whole sectors, then close views too, and then the other end of the beat,
# the atrium, and bent and other hearts. Only the last round's forest is kept.
TRAIN_2D := bundles/myocardium_2d/configs/train.json
MODELS_2D := bundles/myocardium_2d/models
EARLY_ROUND := --dataset_dir $(CAMUS) --companion_prob 0 --bend_prob 0 --other_heart_prob 0
FIRST_ROUND := $(EARLY_ROUND) --close_prob 0 --trees 1 --memory_gb 0.2

$(OUTPUT)/bmode-first/model.pt: | install
	$(BUNDLE) --config_file $(TRAIN_2D) $(FIRST_ROUND) --dataset_name CAMUS --output_dir $(@D)

$(OUTPUT)/bmode-second/model.pt: $(OUTPUT)/bmode-first/model.pt
	$(BUNDLE) --config_file $(TRAIN_2D) $(EARLY_ROUND) --dataset_name CAMUS --trees 1 --memory_gb 0.2 \
		--model $< --box_steps 5000 --learning_rate 0.003 --output_dir $(@D)

weights-bmode: $(OUTPUT)/bmode-second/model.pt
	$(BUNDLE) --config_file "['$(TRAIN_2D)','configs/camus.json']" --dataset_dir $(CAMUS) \
		--model $< --box_steps 12000 --learning_rate 0.003 --output_dir $(OUTPUT)/bmode
	cp $(OUTPUT)/bmode/model.pt $(MODELS_2D)/bmode.pt
	$(MAKE) weights-2d

weights-contrast: install
	$(BUNDLE) --config_file "['$(TRAIN_2D)','configs/contrast.json']" --dataset_dir $(CAMUS) \
		--model $(MODELS_2D)/bmode.pt --output_dir $(OUTPUT)/contrast
	cp $(OUTPUT)/contrast/model.pt $(MODELS_2D)/contrast.pt
	$(MAKE) weights-2d

# Real clips come in only at the end. `views-CASE` leaves that case out, for testing on it.
# The licence of `normal` allows no training, and `takotsubo_a4c` is no clear view of any kind.
TRAIN_VIEWS := $(BUNDLE) --config_file "['$(TRAIN_2D)','configs/views.json']" --dataset_dir $(CAMUS)

$(OUTPUT)/views-first/model.pt: | install
	$(TRAIN_VIEWS) --output_dir $(@D)

$(OUTPUT)/views-%/model.pt: $(OUTPUT)/views-first/model.pt
	$(TRAIN_VIEWS) --model $< --box_steps 1000 --learning_rate 0.001 --output_dir $(@D) \
		--clips_dir $(OTHER_SCANNERS) --left_out "['normal','takotsubo_a4c','$*']" \
		--dataset_name "CAMUS, 14 clips from Life in the Fast Lane, and simulated pictures"

weights-views: $(OUTPUT)/views-none/model.pt
	cp $< $(MODELS_2D)/views.pt

# The file that MONAI's tools load holds both models.
weights-2d: install
	$(BIN)/python -c 'from mce_monai.networks import ModalityModels as Both, MyocardiumModel as One; Both({name: One.load(f"$(MODELS_2D)/{name}.pt") for name in ("bmode", "contrast")}).save("$(MODELS_2D)/model.pt")'

# Three sources of hearts, each at random phases of the beat. The last 30 CAMUS patients are kept for choosing settings.
HEARTS = $(BIN)/mce-monai simulate volume --any-phase --frames 2 -o $(OUTPUT)/hearts/train

weights-3d: install
	$(HEARTS) --size 112 --count 352 --anatomy $(CAMUS)/train
	$(HEARTS) --size 128 --count 120 --seed 600 --anatomy $(CAMUS)/train --plain
	$(HEARTS) --size 112 --count 59 --anatomy $(ACDC)/train
	$(HEARTS) --size 112 --count 130
	$(HEARTS) --size 160 --count 50 --seed 130
	$(BUNDLE) --config_file "['bundles/ventricle_3d/configs/train.json','configs/echo_3d.json','configs/mixed_hearts.json']" \
		--dataset_dir $(OUTPUT)/hearts --output_dir $(OUTPUT)/3d
	cp $(OUTPUT)/3d/model.pt bundles/ventricle_3d/models/model.pt
