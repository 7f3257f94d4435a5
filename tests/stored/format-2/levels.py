def level(base, gain, seed):
    return base + gain * (1 + seed % 7 / 50) + seed % 5 / 100
