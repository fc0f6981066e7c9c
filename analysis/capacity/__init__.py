"""The search behind `plan`.

- `question`: what is asked
- `saved`, `saved_files`: saved questions, and what they keep of their files
- `space`, `load`, `problem`: the scenarios to try, the traffic to try them on, and both for one question
- `search`, `trial`: the fewest replicas of each, and one count's result
- `prefill`, `separation`: the size of a separate prefill pool, and whether to have one
- `job`, `job_planning`: a batch job's requests and its time; its plan
- `frontier`: cost against each user's speed
- `payoff`: how likely speculation is to pay, and the tokens a round at which it pays or saves a replica
- `by_load`, `day`: a draft length for each batch size; replicas by the hour
- `planning`, `answer`, `choice`: the whole search, its plan, and one deployment of that
"""
