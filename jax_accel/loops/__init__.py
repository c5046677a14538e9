"""The loops that turn steps and policies into methods."""
