"""The few benchmark runs that would most narrow a plan.

- `adviser`, `answer`: the set-up to measure, and what `suggest` returns
- `design`: what is still unknown, and which runs would tell most of it
- `clients`, `script`: a load client's command for one run; the script of them all
"""
