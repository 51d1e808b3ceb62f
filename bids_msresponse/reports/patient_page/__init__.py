"""A patient's page: their course, what changed between visits, and checks of each visit."""
