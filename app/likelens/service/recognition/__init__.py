"""The open-set classifier behind /identify and `min_score=auto`, its thresholds, and user feedback."""
