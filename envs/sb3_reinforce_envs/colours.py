"""The RGB colours of the corridor and the maze."""

WALL = (45, 52, 64)
FLOOR = (250, 250, 247)
SPECIAL = (253, 226, 170)
GOAL = (102, 194, 135)
AGENT = (0, 114, 178)
PORTALS = ((230, 159, 0), (204, 121, 167), (86, 180, 233), (213, 94, 0), (240, 228, 66), (150, 130, 220))
