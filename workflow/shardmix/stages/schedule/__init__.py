"""The whole plan of a run, what it will cost, and the jobs that carry it out."""
