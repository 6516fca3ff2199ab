"""The grids that Pong's frames are shrunk to."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_reinforce.features import CoarseFrames, PaddleFrames

FRAMES = gym.spaces.Box(0, 255, (2, 80, 80), np.uint8)
FIXED = PaddleFrames.N_FIXED_ROWS
PIXEL = st.integers(0, 79)


def make_frames(paddle=None, ball=None):
    """A pair whose older frame is empty."""
    pair = np.zeros(FRAMES.shape, np.uint8)
    if paddle is not None:
        pair[1, paddle : paddle + 8, 70:72] = 255
    if ball is not None:
        pair[(1, *ball)] = 255
    return pair


def encode_newer_frame(extractor, pair):
    features = extractor.in_stages()[0](pair.reshape(1, -1).astype(np.float32))
    return features.reshape(2, -1, extractor.columns.shape[1])[1]


@given(PIXEL, PIXEL)
def test_a_coarse_grid_keeps_a_pixels_exact_position(row, column):
    grid = encode_newer_frame(CoarseFrames(FRAMES, (5, 7)), make_frames(ball=(row, column)))
    position = grid.sum(1) @ np.linspace(0, 79, 5), grid.sum(0) @ np.linspace(0, 79, 7)
    assert (grid.sum(), *position) == pytest.approx((1, row, column), abs=1e-3)


@given(st.integers(20, 52), st.integers(-20, 20), st.integers(8, 75))
def test_the_moving_rows_give_the_balls_position_from_the_paddle_at_any_height(paddle, above, column):
    extractor, pair = PaddleFrames(FRAMES), make_frames(paddle, (paddle - above, column))
    if not np.array_equal(pair, make_frames(paddle)):  # unless the paddle hides it
        ball = encode_newer_frame(extractor, pair) - encode_newer_frame(extractor, make_frames(paddle))
        assert ball[FIXED:].sum(1) @ extractor.ROWS_FROM_PADDLE == pytest.approx(-above - 3.5, abs=1e-3)
        assert ball[FIXED:].sum(0) @ extractor.COLUMNS == pytest.approx(column, abs=1e-3)
        assert ball[:FIXED].sum(1) @ np.linspace(0, 79, FIXED) == pytest.approx(paddle - above, abs=1e-3)


def test_the_grid_follows_the_emulators_paddle():
    env, extractor, views = gym.make("PongPixels-v0"), PaddleFrames(FRAMES), {}
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(6, size=300):
        pair = env.step(action)[0]
        (rows,) = np.nonzero(pair[1, :, 70:72].all(1))
        if len(rows) == 8 and np.count_nonzero(pair[1, :, 62:]) == 16:  # in full view, and without the ball
            views[rows[0]] = encode_newer_frame(extractor, pair)[FIXED:, -2:]
    assert len(views) > 20
    assert all(
        view == pytest.approx(encode_newer_frame(extractor, make_frames(30))[FIXED:, -2:])
        for view in views.values()
    )


def test_paddle_frames_refuse_other_images():
    with pytest.raises(ValueError, match=r"Pong's frames.*\(4, 84, 84\)"):
        PaddleFrames(gym.spaces.Box(0, 255, (4, 84, 84), np.uint8))
