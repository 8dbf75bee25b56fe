"""Turn the folders of earlier releases into today's. No other package knows an older format.

Format 1 is that of release 1.0.0, format 2 that of 1.1.0, format 3 that of 2.0.0, and format 4 that of 3.0.0.
"""
