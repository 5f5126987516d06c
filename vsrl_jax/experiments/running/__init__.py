"""Running a launch, here or on Slurm: batch shapes, compiled programs and devices."""
