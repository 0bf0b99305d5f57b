"""Speech: features, phone targets and formant tracking."""
