"""What `test_faults.py` is made of: the outputs that it starts from, the faults, and the processes that meet them."""
