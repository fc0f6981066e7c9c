// What the app's pages and the HTML report both do in a browser: explain terms, and save charts as SVG.
// It listens on the document and changes no element of the page, since React owns those of the app.
// Streamlit drops a script in which a less-than sign touches a letter or a slash.
({ terms, pattern, prefix }) => {
    if (document.getElementById('term-tip')) return
    const tip = Object.assign(document.createElement('div'), { id: 'term-tip', role: 'tooltip', hidden: true })
    document.body.append(tip)
    const TERM = `a[href^="${prefix}"]`, LABEL = 'summary p, [data-testid=stRadio] p'
    let explained = null

    const termsOf = element => {
        if (element.matches(TERM)) return [decodeURIComponent(element.getAttribute('href').slice(prefix.length))]
        const found = [...element.textContent.matchAll(new RegExp(pattern, 'gu'))].map(match => match[1])
        const known = found.map(term => (term in terms ? term : term[0].toLowerCase() + term.slice(1)))
        return [...new Set(known)]
    }

    // A chart's labels let the pointer through, so they are found by their place.
    const pointedAt = ({ target, clientX: x, clientY: y }) => {
        const labels = target.closest?.('.js-plotly-plot')?.querySelectorAll('.infolayer text, .ytick text') ?? []
        const holds = ({ left, right, top, bottom }) => x >= left && right >= x && y >= top && bottom >= y
        return target.closest?.(`${TERM}, ${LABEL}`) ?? [...labels].find(one => holds(one.getBoundingClientRect()))
    }

    const place = () => {
        if (!explained) return
        if (!explained.isConnected) return explain(null)
        const box = explained.getBoundingClientRect(), gap = 6, below = box.bottom + gap
        const rightmost = document.documentElement.clientWidth - tip.offsetWidth - gap
        tip.style.left = `${Math.max(gap, Math.min(box.left, rightmost))}px`
        tip.style.top = `${below + tip.offsetHeight > innerHeight ? box.top - gap - tip.offsetHeight : below}px`
    }

    const explain = element => {
        if (element === explained) return
        explained?.removeAttribute('aria-describedby')
        const found = element ? termsOf(element).filter(term => term in terms) : []
        explained = found.length ? element : null
        tip.hidden = !explained
        tip.replaceChildren(...found.map(term => {
            const line = document.createElement('div'), name = document.createElement('b')
            name.textContent = `${term}: `
            line.append(name, terms[term])
            return line
        }))
        explained?.setAttribute('aria-describedby', tip.id)
        place()
    }

    const save = async plot => {
        const { title, file, inputs } = plot.layout.meta, width = 760, height = plot.layout.height ?? 450
        // The page's theme is in the template, and Streamlit adds colours beside it.
        const axis = { gridcolor: '#e5e5e5', zerolinecolor: '#bbb', automargin: true, title: { standoff: 12 } }
        const font = { family: 'Helvetica, Arial, sans-serif', size: 12, color: '#222' }
        const template = { layout: { xaxis: axis, yaxis: axis, margin: { l: 10 } } }
        const layout = { ...plot.layout, template, font, paper_bgcolor: 'white', plot_bgcolor: 'white' }
        const figure = { data: plot.data, layout }
        const drawn = await Plotly.toImage(figure, { format: 'svg', width: width - 20, height, imageDataOnly: true })
        const chart = new DOMParser().parseFromString(drawn, 'image/svg+xml').documentElement

        const add = (parent, tag, attributes, text = '') => {
            const element = chart.ownerDocument.createElementNS(chart.namespaceURI, tag)
            Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value))
            element.textContent = text
            return parent ? parent.appendChild(element) : element
        }
        const wrapped = (text, length) => text.match(new RegExp(`\\S.{0,${length}}(?=\\s|$)|\\S{${length}}`, 'g')) ?? []
        const heading = wrapped(title, 85), source = wrapped(`Inputs: ${inputs}`, 130)
        const top = 12 + 18 * heading.length, whole = top + height + 16 + 13 * source.length
        const page = add(null, 'svg', { width, height: whole, viewBox: `0 0 ${width} ${whole}`, 'font-family': font.family })
        add(page, 'title', {}, title)
        add(page, 'desc', {}, inputs)
        add(page, 'rect', { width, height: whole, fill: 'white' })
        add(page, 'g', { transform: `translate(10 ${top})` }).append(...chart.childNodes)
        const large = { x: 10, 'font-size': 14, 'font-weight': 'bold', fill: font.color }
        heading.forEach((line, at) => add(page, 'text', { ...large, y: 22 + 18 * at }, line))
        const small = { x: 10, 'font-size': 10, fill: '#555' }
        source.forEach((line, at) => add(page, 'text', { ...small, y: top + height + 18 + 13 * at }, line))

        const content = new Blob([new XMLSerializer().serializeToString(page)], { type: 'image/svg+xml' })
        Object.assign(document.createElement('a'), { href: URL.createObjectURL(content), download: file }).click()
    }

    const plotBeside = element => element.querySelector('.js-plotly-plot') ?? plotBeside(element.parentElement)

    const on = (name, listener) => document.addEventListener(name, listener, true)
    // The pointer may rest on an explanation, for a reader who has magnified it.
    on('pointermove', event => event.pointerType == 'touch' || tip.contains(event.target) || explain(pointedAt(event) ?? null))
    on('pointerdown', event => explain(pointedAt(event) ?? null))
    on('focusin', ({ target }) => target.matches?.(TERM) && explain(target))
    on('focusout', ({ target }) => target === explained && explain(null))
    on('keydown', ({ key }) => key == 'Escape' && explain(null))
    on('scroll', place)
    on('click', event => {
        const term = event.target.closest(TERM), button = event.target.closest('.download-svg')
        if (term) {
            event.preventDefault()
            explain(term)
        }
        if (button) save(plotBeside(button))
    })
}
