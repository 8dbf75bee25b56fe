"""This package builds the plots of report.html and of the live page, as plain Plotly data.

`page/plots.js` draws them in both.
"""
