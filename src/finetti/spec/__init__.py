"""Options and metric definitions, parsed once into frozen specs."""
