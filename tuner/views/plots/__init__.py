"""The plots of report.html and of the live page, as Plotly's plain data. `plots.js` draws them in both."""
