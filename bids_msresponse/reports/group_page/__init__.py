"""The group page: the answer first, then what it rests on, and then the classifiers."""
