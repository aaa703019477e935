"""Small documents on known topics."""

import numpy as np

TOPICS = [
    ["oil", "prices", "crude", "barrel", "market", "stocks", "shares", "trade", "bank", "profit"],
    ["team", "match", "goal", "coach", "season", "league", "score", "player", "final", "cup"],
    ["space", "rocket", "orbit", "moon", "launch", "probe", "planet", "solar", "comet", "star"],
]


def stories(count):
    """The documents, and the topic of each."""
    generator, topics = np.random.default_rng(0), np.arange(count) % 3
    return [" ".join(generator.choice(TOPICS[topic], generator.integers(6, 14))) for topic in topics], topics
