"""The search behind `plan`.

- `question`: what is asked
- `saved`, `saved_files`: saved questions, and what they keep of their files
- `space`, `load`, `problem`: the scenarios to try, the traffic to try them on, and both for one question
- `search`: the fewest replicas of each
- `payoff`: how likely speculation is to pay, and the tokens a round at which it pays or saves a replica
- `by_load`, `day`: a draft length for each batch size; replicas by the hour
- `planning`, `answer`, `choice`: the whole search, its plan, and one deployment of that
"""
