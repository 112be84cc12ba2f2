"""The memory of a job: the planner's estimates (`budget`), the real use (`gauge`) and the allocators' settings."""
