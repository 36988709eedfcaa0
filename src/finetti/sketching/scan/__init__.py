"""From units to bins, in another engine's query or in the local kernel."""
