"""What a library is built from: workloads, models, tuning and options, and their files."""
