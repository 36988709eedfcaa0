"""Each unit's totals: by query, or streamed through a roster of ids."""
