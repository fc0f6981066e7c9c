"""A server's logged prompts and answers.

- `logs`: the files that hold them
- `replies`: the answer in a response object
- `references`: a data set's right answer, told from a model's
- `echoes`: a prompt that was logged as the start of its answer
- `messages`: a conversation, with its reasoning and tool calls
- `summary`: the acceptance that they show, which is stored without their text
"""
