def agent(text):
    return "It is on its way."
