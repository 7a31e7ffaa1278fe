"""Sentences to calibrate a text model on, and others to judge it by. The two lists share no phrase."""

import itertools
import random

SUBJECTS = [
    "The old fisherman",
    "A committee of engineers",
    "My youngest sister",
    "Nobody in the village",
    "Dr. Okafor",
    "The central bank",
    "Every student who passed",
    "She",
    "A small brown dog",
    "The mayor of Lyon",
]
PREDICATES = [
    "repaired the roof",
    "will not sign the contract",
    "counted 412 birds",
    "has been reading about volcanoes",
    "raised prices by 3.5%",
    "laughed",
    "wrote a program that sorts photographs",
    "missed the last train to Madrid",
    "cooks rice with ginger and garlic",
    "was afraid of the dark",
]
ENDINGS = [
    ".",
    " yesterday.",
    ", didn't they?",
    " before the storm reached the coast.",
    " in 1987, although the doctors had advised against it.",
    "!",
    ", and the newspapers, which had ignored the story for months, suddenly wanted to know why it had taken so long.",
]


def for_calibration():
    choose = random.Random(0).choice
    return [f"{subject} {verb}{choose(ENDINGS)}" for subject, verb in itertools.product(SUBJECTS, PREDICATES)]


OTHERS = [
    "Hello",
    "ok thanks",
    "How do I reset my password?",
    "Mitochondria turn sugar into the energy that a cell can use.",
    "Shares fell 12 percent on Tuesday after the company cut its forecast.",
    "Preheat the oven to 180 degrees, then fold the egg whites into the batter.",
    "The goalkeeper saved two penalties, but her team still lost.",
    "I can't believe how awful this hotel was: cold rooms, rude staff, no breakfast.",
    "def area(r): return 3.14159 * r ** 2",
    "Wo ist der nächste Bahnhof?",
    "Photosynthesis",
    "The tenant shall give thirty days' written notice before leaving the premises.",
    "Jupiter has more than ninety moons.",
    "lol that's sooo funny :) :)",
    "Take one tablet twice daily with food.",
    "What is the capital of Australia, and how many people live there?",
    "A violinist tuned up while the audience found their seats.",
    "ERROR 503: SERVICE UNAVAILABLE",
    "To be honest, we never expected the garden to survive such a winter.",
    "1, 2, 3, 5, 8, 13, 21, 34",
    "Flights from Oslo to Tokyo",
    "The treaty ended a war that had lasted thirty years and emptied whole provinces, yet within a generation the same "
    "kingdoms were fighting again over the same rivers, forts and tolls, with larger armies and heavier debts.",
    "Quantum computers exploit superposition and entanglement.",
    "Happy birthday, Grandma!",
]
