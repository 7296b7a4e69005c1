"""What every long call needs: checked arguments, workers, a progress bar and Ctrl-C."""
