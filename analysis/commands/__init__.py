"""The commands that answer in words. Each runs a calculation, and has `reports/` word its result."""
