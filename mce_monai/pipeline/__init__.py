"""The stages from an input to its judged findings: read, maps, contours, edits, measures and judgement.

Each stage is a plain function of typed values. The command, the Python calls and the review app run them through
`analysis`, and the bundles' transforms and inferers wrap the same functions. Nothing here knows MONAI, a config or an
output folder.
"""
