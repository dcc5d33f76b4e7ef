"""The mixture as TF-Agents' classes: adapters over the formulas in the folder above."""
