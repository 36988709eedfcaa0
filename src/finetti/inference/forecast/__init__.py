"""Future totals, and what each action is worth."""
