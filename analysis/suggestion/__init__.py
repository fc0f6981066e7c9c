"""`suggest`: the few benchmark runs that would most narrow a plan.

- `suggesting`: the command, and what it says
- `design`: what is still unknown, and which runs would tell most of it
- `clients`, `script`: a load client's command for one run; the script of them all
"""
