"""The left ventricle's outline in an apical view: landmarks, oriented boxes, the shape model and its fit."""
