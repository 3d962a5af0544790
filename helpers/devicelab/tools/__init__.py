"""What you point at your own machine or code: doctor, watch, explain, trace, timeit, steps and compare."""
