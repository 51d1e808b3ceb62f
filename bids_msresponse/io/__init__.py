"""Every file format that the product reads or writes."""
