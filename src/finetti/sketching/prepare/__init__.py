"""From rows to units: filters, joins, totals and caps."""
