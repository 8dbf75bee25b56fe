"""The plots of report.html and of the live page, as plain Plotly data that `page/plots.js` draws."""
