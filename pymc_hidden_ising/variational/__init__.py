"""The mean-field variational fit."""
