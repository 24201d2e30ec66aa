"""Write releases, and read them back.

A *release* is the published form of a dataset: CSV lists of ears, with an evaluation protocol, statistics and a dataset
card. It holds no pixels. Its readers cut the crops from their own copy of the photos. Start at `releasing.py`, which
writes one. The modules share these terms:

- A *run* is the folder that `curate build` writes.
- A *part* is one run's contribution to a release. A release of one run has one part.
- An ear's *place* says which lists hold it. An `automatic` ear passed the rules. A `final` ear was also selected for
  the smaller final lists, so it is in both sets of lists.
- To *adopt* a release is to copy its places, splits and removals into a run, so that the next release keeps them.
"""
