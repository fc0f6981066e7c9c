// What a reader could not read: a box that scrolls or clips sideways, and in a chart, text that is slanted,
// lies outside it, or lies on other text. On a phone, a table of six columns or more may scroll.
() => {
    const found = [], all = selector => [...document.querySelectorAll(selector)].filter(one => one.checkVisibility())
    const mayScroll = one => innerWidth < 640 && one.querySelector(':scope > table th:nth-child(6)')
    for (const one of all('[data-testid=stMain] *:not(svg *, input, textarea)').filter(one => !mayScroll(one)))
        if (one.clientWidth > 1 && one.scrollWidth > one.clientWidth + 2 && getComputedStyle(one).overflowX != 'visible')
            found.push('cut off: ' + one.textContent.slice(0, 60))
    for (const plot of all('.js-plotly-plot')) {
        const outer = plot.getBoundingClientRect()
        const texts = [...plot.querySelectorAll('.main-svg text')].filter(one => one.textContent.trim())
        texts.forEach((one, at) => {
            const box = one.getBoundingClientRect(), angle = one.getAttribute('transform')?.match(/rotate\((-?\d+)/)
            if (angle && angle[1] % 90) found.push('slanted: ' + one.textContent)
            if (box.left < outer.left - 2 || box.right > outer.right + 2) found.push('outside: ' + one.textContent)
            for (const other of texts.slice(at + 1)) {
                const to = other.getBoundingClientRect()
                if (Math.min(box.right, to.right) - Math.max(box.left, to.left) > 2
                    && Math.min(box.bottom, to.bottom) - Math.max(box.top, to.top) > 4)
                    found.push(`collide: ${one.textContent} and ${other.textContent}`)
            }
        })
    }
    return found
}
