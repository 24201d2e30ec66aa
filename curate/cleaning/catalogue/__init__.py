"""Know a run's pictures and subjects by their content, whatever happens to their files and names.

`loading` reads the catalogue. `recognising` tells which picture a new photo shows and which subject a folder holds, and
`relocating` finds where an ear is now. Every build uses them through `curate.cleaning.following`.
"""
