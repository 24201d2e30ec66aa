"""Remove people and photos from a run, such as when someone withdraws their consent.

`exclusion_file` reads the list, `exclusion_lines` interprets each line, and `exclusion_list` keeps those meanings.
`removals` finds the pictures that they remove, `erasing` deletes their pixels, and `receipt` says what was done.
"""
