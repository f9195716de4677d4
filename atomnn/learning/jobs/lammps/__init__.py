"""A LAMMPS input as a job. `running.lammps_job` makes one.

A copy of the input runs in a folder of its own. `plugin.cpp` gives it the student's pair style in place of any other,
asks for the element of each type, and reports the frames and the result.
"""
