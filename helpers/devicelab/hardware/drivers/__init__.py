"""A file for each way in which a system can be asked about its GPUs."""
