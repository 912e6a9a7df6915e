import itertools

import numpy as np
import pytest

from experiments import goal_sets, long_maze, random_goals
from experiments.random_mazes import (
    HEADING_OFFSETS,
    generate_corridor_maze,
    generate_scattered_maze,
    randomize_start,
)
from jaxals.machines import Maze


@pytest.mark.parametrize("experiment", [goal_sets, long_maze, random_goals])
def test_quick_mode_writes_a_table_and_a_figure(experiment, tmp_path):
    experiment.main(quick=True, out=tmp_path)
    stem = tmp_path / experiment.__name__.rpartition(".")[2]
    assert "| --- |" in stem.with_suffix(".md").read_text()
    assert stem.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("generate", [generate_scattered_maze, generate_corridor_maze])
def test_random_mazes_are_reproducible_and_solvable(generate):
    def draw_maze(seed):
        return randomize_start(generate(seed, 9, 11, goals=3), seed).draw()

    texts = list(map(draw_maze, range(20)))
    assert texts == list(map(draw_maze, range(20)))
    assert len(set(texts)) == 20
    for maze in map(Maze.parse, texts):  # parsing rejects an unreachable goal
        assert (maze.free.shape, list(maze.goals)) == ((9, 11), [1, 2, 3])
        assert maze.free[tuple(np.add(maze.start, HEADING_OFFSETS[maze.heading]))]


def test_the_long_maze_takes_127_steps_and_more_without_memory():
    maze = Maze.example("looping")
    assert maze.free.shape == (38, 39)
    assert maze.distances(maze.get_goal_fields())[maze.start] == 127

    tables = long_maze.TransitionTables.from_maze(maze, observes_position=False)
    policies = np.array(list(itertools.product(range(3), repeat=8)))
    poses = np.full(len(policies), tables.start)
    for _ in range(127):
        actions = policies[np.arange(len(policies)), tables.observation[poses]]
        poses = tables.next_pose[poses, actions]
        assert (poses >= 0).all()


def test_q_learning_finds_the_shortest_walk_when_it_sees_its_position():
    maze = generate_scattered_maze(0, 9, 11)
    tables = long_maze.TransitionTables.from_maze(maze, observes_position=True)
    records = long_maze.run_q_learning(tables, 1.0, 0.01, seed=0, budget=20_000)
    assert records[0][1] > records[-1][1] == maze.distances(maze.get_goal_fields())[maze.start]
