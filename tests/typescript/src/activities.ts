/** Each activity is one POST to the gateway, which the test runs and can hold up. */
export function createActivities(gateway: string, worker: string) {
  async function post(step: string, article: string): Promise<string> {
    const response = await fetch(`${gateway}/${worker}/${step}/${article}`, { method: 'POST' });
    if (!response.ok) throw new Error(`The gateway answered ${response.status}.`);
    return response.text();
  }
  return {
    reserveSlot: (article: string) => post('reserve', article),
    publish: (article: string) => post('publish', article),
  };
}
