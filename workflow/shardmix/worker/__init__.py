"""The process of one job: its start, its guard and its receipt."""
