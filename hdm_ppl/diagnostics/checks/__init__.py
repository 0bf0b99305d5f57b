"""The checks of `diagnose`. Each yields its findings as pairs of what is wrong and what to do."""
