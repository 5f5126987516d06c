"""From results to estimates: their labels and options, baselines, intervals and summary."""
