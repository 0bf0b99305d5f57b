"""Learning the sites of a declared program."""
