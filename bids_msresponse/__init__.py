"""Learn from routine MRI whether a treatment for multiple sclerosis works."""

__version__ = "0.1.0"
