def condition(*a):
    return []
