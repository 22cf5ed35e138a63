"""What every track's results share: studies, runs, metrics and intervals, result files, comparison and the gate."""
