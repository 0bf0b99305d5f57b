"""The labelling page: tiers and formant points over a recording (Lee 3.2, 5.2.2)."""
